"""Low-dose CT reconstruction (Vizitiu 2020, chapter 3)."""
