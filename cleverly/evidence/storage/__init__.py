"""Files on disk: manifests and checkpoints, and the fingerprints that show whether stored rows are fresh."""
