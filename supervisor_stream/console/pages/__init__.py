"""The pages for people. They are rendered on the server and work with no script; the script keeps them live."""
