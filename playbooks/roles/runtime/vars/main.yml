---
runtime_kernel_modules: "{{ platform.kernel_modules + (['dm_crypt', 'iscsi_tcp'] if 'longhorn' in addon_presets else []) }}"
