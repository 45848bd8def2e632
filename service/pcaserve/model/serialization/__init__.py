"""The stored format of a version, shared by registry blobs and `.npz` archives, and its validation."""
