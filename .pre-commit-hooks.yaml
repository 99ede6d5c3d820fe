- id: keelwright-validate
  name: keelwright validate
  description: Check cluster manifests and keelwright.yaml, and refuse Secrets in plain text.
  language: python
  # The whole repository at once: some rules, such as that a host is used only once, span files.
  entry: keelwright validate .
  pass_filenames: false
  files: (?i)\.ya?ml$
