apiVersion: v2
name: network-policy
description: Runs kube-network-policies on every node, to enforce NetworkPolicy.
version: 1.0.0
