"""MONAI transforms for what MONAI lacks, or does too slowly for whole scans."""
