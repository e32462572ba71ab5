"""Collections of images and shapes. Only this layer knows file formats."""
