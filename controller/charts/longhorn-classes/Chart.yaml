apiVersion: v2
name: longhorn-classes
description: The StorageClass that Claudie gives each provider, which keeps all replicas on that provider.
version: 1.0.0
