"""The analyses that are specific to the paper on user-item similarity (s_ui)."""
