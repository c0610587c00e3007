"""What calls changed in a checkout, kept so that it can be put back."""
