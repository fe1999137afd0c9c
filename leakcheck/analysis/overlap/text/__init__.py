"""Text matching: equal, edited, contained and overlapping texts, found through shared word shingles."""
