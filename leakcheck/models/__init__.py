"""The reference model, and the score inflation of a leak."""
