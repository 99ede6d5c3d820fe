---
# A reset removes this folder, and only root reads it.
restore_snapshot: /var/lib/keelwright/steps/snapshot.db.gz
restore_kubeadm_folder: /etc/keelwright/kubeadm
