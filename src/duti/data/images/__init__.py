"""Columns of images: finding their files, matching trusted images, and encoding them as features."""
