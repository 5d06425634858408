"""Infrastructure that every other package uses: errors, arrays, files, limits and settings."""
