"""What a long job needs: checkpoints, hosts, signals, files, logs and progress."""
