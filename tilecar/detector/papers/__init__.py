"""The stages of the two papers that tilecar implements, and what they share."""
