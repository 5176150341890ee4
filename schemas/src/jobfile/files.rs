//! `inputs`, `outputs` and `stdin`.

use super::fields::{Fields, Level};
use super::tree::{Node, Value};
use super::{Read, values};
use crate::files::{FilePath, InputFile, OutputFile, Tree};

pub fn inputs(node: &Node) -> Read<Vec<InputFile>> {
    items(node).iter().map(input).collect()
}

pub fn outputs(node: &Node) -> Read<Vec<OutputFile>> {
    items(node).iter().map(output).collect()
}

/// The brackets may be left out around one item.
fn items(node: &Node) -> &[Node] {
    if let Value::List(items) = &node.value { items } else { std::slice::from_ref(node) }
}

pub fn input(node: &Node) -> Read<InputFile> {
    let Value::Map(_) = node.value else { return values::parsed(node).map(InputFile::new) };
    let fields = Fields::of(node, Level::Input)?;
    let from = fields.get("from", values::parsed)?;
    Ok(InputFile {
        from: from.ok_or_else(|| node.problem("say where it comes `from`"))?,
        to: fields.get("to", values::parsed)?,
        tree: fields.get("tree", tree)?,
    })
}

fn output(node: &Node) -> Read<OutputFile> {
    let Value::Map(_) = node.value else { return values::parsed(node) };
    let fields = Fields::of(node, Level::Output)?;
    let from = fields.get("from", values::parsed)?;
    Ok(OutputFile {
        from: from.ok_or_else(|| node.problem("say which file it is, as `from`"))?,
        to: fields.get("to", values::parsed)?,
        optional: fields.get("optional", values::flag)?.unwrap_or_default(),
    })
}

fn tree(node: &Node) -> Read<Tree> {
    let fields = Fields::of(node, Level::Tree)?;
    let lacking = || node.problem("give all that the server answered to the upload");
    Ok(Tree {
        manifest: fields.get("manifest", values::one_or_more)?.ok_or_else(lacking)?,
        files: fields.get("files", values::number)?.ok_or_else(lacking)?,
        bytes: fields.get("bytes", values::parsed)?.ok_or_else(lacking)?,
    })
}

/// Makes `stdin` one of `inputs`, unless it is in them already, and gives its path in the job's
/// directory.
pub fn standard_input(inputs: &mut Vec<InputFile>, stdin: InputFile) -> Option<FilePath> {
    let name = stdin.name()?;
    let is_in = |input: &InputFile| input.name().is_some_and(|it| it.covers(&name));
    let is_only_a_name = stdin.is_unread() && stdin.to.is_none() && stdin.local_path().is_some();
    let is_listed = inputs.contains(&stdin) || (is_only_a_name && inputs.iter().any(is_in));
    if !is_listed {
        inputs.push(stdin);
    }
    Some(name)
}
