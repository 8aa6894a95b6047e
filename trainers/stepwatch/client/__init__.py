"""What runs inside a training process: the Run, its spool and its sender."""
