"""Fills web forms up to, and never past, the point of submitting them."""
