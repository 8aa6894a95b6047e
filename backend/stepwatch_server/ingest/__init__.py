"""What a trainer sends, applied: deduplicated, stored, evaluated and announced."""
