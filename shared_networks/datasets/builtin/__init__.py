"""One module per built-in dataset. To add one, write its module and list it in `tasks.DATASETS`."""
