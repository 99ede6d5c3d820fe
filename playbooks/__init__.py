"""What a node must look like: the same roles for cloud, static and local nodes."""
