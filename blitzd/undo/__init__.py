"""Recording what runs change, and taking it back."""
