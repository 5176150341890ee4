//! Keeps a database's password out of the messages that quote a configuration.

/// Every byte keeps its place, so positions in the text still hold.
pub fn without_passwords(text: &str) -> String {
    let hide = |line: &str| {
        // A password may have any character, so all from the user's name to the host is hidden.
        let of_user = line.find("://").zip(line.rfind('@')).map(|(from, to)| from + 3..to);
        let of_query = ["?password=", "&password="]
            .map(|it| Some(line.find(it)? + it.len()..line.trim_end().len()));
        let secrets: Vec<_> = of_query.into_iter().chain([of_user]).flatten().collect();
        let shown = |(at, character): (usize, char)| match secrets.iter().any(|it| it.contains(&at))
        {
            true => "*".repeat(character.len_utf8()),
            false => character.into(),
        };
        line.char_indices().map(shown).collect::<String>()
    };
    text.split_inclusive('\n').map(hide).collect()
}
