"""The plugin as pytest sees it: options, collection, running items and reporting."""
