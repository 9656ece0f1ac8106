"""What differs between the coding-agent CLIs: their files, their hook dialects and their processes."""
