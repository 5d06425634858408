"""Charts and images for reports and contact sheets."""
