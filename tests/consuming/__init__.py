"""The code of the page for consumers, on what the bridge writes."""
