"""From a record to Terraform JSON, through CDKTF: one file per provider."""
