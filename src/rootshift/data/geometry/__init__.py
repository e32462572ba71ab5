"""Reading meshes and point clouds, and rendering their views."""
