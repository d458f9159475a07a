"""All that is known of older formats. It is called only when a folder or an export is opened."""
