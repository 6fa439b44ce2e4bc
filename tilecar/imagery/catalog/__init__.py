"""From sources to assets: listing, headers, and what is wrong with a delivery."""
