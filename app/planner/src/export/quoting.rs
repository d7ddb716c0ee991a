//! Makes names safe to write into YAML files and shell commands.

/// Replaces line breaks and control characters, so that the text cannot leave a comment.
pub fn single_line(text: &str) -> String {
    text.replace(is_control_or_line_break, " ")
}

fn is_control_or_line_break(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

/// A JSON string is also a YAML one.
pub fn yaml_string(text: &str) -> String {
    serde_json::Value::from(single_line(text)).to_string()
}

pub fn shell_word(text: &str) -> String {
    format!("'{}'", single_line(text).replace('\'', r"'\''"))
}
