from scripts.generate_cli_reference import PAGE, page


def test_the_reference_is_what_the_commands_say():
    assert PAGE.read_text(encoding="utf-8") == page(), "run scripts/generate_cli_reference.py"
