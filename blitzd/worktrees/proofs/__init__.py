"""What a passing check is worth: the check, run again with the change split into code and tests."""
