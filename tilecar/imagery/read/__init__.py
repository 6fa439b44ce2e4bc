"""From assets to pixels: readers, damage, masks, the stretch and the mosaic."""
