accelerator: auto
