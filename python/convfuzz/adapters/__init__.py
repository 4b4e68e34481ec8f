"""One file for each target. convfuzz runs them as it runs a user's adapter, and never imports them."""
