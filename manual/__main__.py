"""`python -m manual` writes the commands' usage and flags into docs/reference."""

from manual.flags import filled_pages

for page, text in filled_pages().items():
    page.write_text(text)
