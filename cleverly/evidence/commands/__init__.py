"""The commands. Each is a public function that also works in a notebook."""
