"""From stored runs to tables, figures, verdicts and a page. Nothing here imports torch."""
