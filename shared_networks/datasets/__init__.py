"""What each dataset holds, where its cases are, and how they are split. Nothing here imports torch."""
