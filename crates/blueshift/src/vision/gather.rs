//! Takes the pictures out of a prompt, wherever they were given, and leaves a place for each.

use std::{borrow::Cow, mem};

use blueshift_text::{PICTURE, PICTURE_TOKEN};
use serde_json::Value;

use crate::{Error, ErrorKind, Message, Picture, Prompt, Result, Tokenizer, openai::object, prompt::Body};

/// The prompt with `{"type": "image"}` for each picture of a message, and the pictures in their order.
pub fn gather<'a>(prompt: &'a Prompt, tokenizer: Option<&Tokenizer>) -> Result<(Cow<'a, Prompt>, Vec<Picture>)> {
    if !prompt.has_pictures() {
        return Ok((Cow::Borrowed(prompt), Vec::new()));
    }
    let mut prompt = prompt.clone();
    let given = mem::take(&mut prompt.pictures);
    if let Body::User(text) = &prompt.body
        && tokenizer.is_some_and(|tokenizer| prompt.is_templated(tokenizer))
    {
        prompt.body = Body::Messages(vec![Message::user(text)]);
    }
    prompt.settings.pictures = true;
    let pictures = match &mut prompt.body {
        Body::Messages(messages) => from_messages(messages, given)?,
        Body::User(text) | Body::Raw { text, .. } if !text.contains(PICTURE_TOKEN) => {
            text.insert_str(0, &PICTURE.repeat(given.len()));
            given
        }
        _ => given,
    };
    Ok((Cow::Owned(prompt), pictures))
}

/// The `given` pictures fill the places that have none, and those left over join the user's last turn.
fn from_messages(messages: &mut [Message], given: Vec<Picture>) -> Result<Vec<Picture>> {
    let refuse = |problem: &str| Error::new(ErrorKind::Input, problem);
    let mut given = given.into_iter();
    for message in &mut *messages {
        let mut own = mem::take(&mut message.pictures).into_iter();
        let parts = message.fields.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten();
        for part in parts.filter(|part| is_picture(part)) {
            let urls = [&part["image_url"]["url"], &part["image_url"], &part["image"], &part["url"]];
            let within = urls.into_iter().find(|url| url.is_string()).map_or(Ok(None), picture_in)?;
            let picture = within.or_else(|| own.next()).or_else(|| given.next());
            let absent = "a message has a part for a picture, and no picture is left for it; give one, or a data URL";
            message.pictures.push(picture.ok_or_else(|| refuse(absent))?);
            *part = place();
        }
        lead_with(message, own.collect());
    }
    if given.len() > 0 {
        let last = messages.iter_mut().rfind(|message| message.role() == "user");
        lead_with(last.ok_or_else(|| refuse("there is no turn of the user for the pictures"))?, given.collect());
    }
    Ok(messages.iter_mut().flat_map(|message| mem::take(&mut message.pictures)).collect())
}

/// Puts pictures before all else that a message says.
fn lead_with(message: &mut Message, pictures: Vec<Picture>) {
    if pictures.is_empty() {
        return;
    }
    let (mut parts, content) = (vec![place(); pictures.len()], message.fields.entry("content").or_insert(Value::Null));
    match content.take() {
        Value::Array(others) => parts.extend(others),
        Value::Null => {}
        text => parts.push(object([("type", "text".into()), ("text", text)])),
    }
    *content = parts.into();
    message.pictures.splice(..0, pictures);
}

impl Prompt {
    /// Whether it has a picture, or a place for one in a message.
    pub(crate) fn has_pictures(&self) -> bool {
        let mut parts = self.turns().iter().filter_map(|turn| turn.fields.get("content")?.as_array()).flatten();
        self.holds_pictures() || parts.any(is_picture)
    }

    /// Whether a [`Picture`] has been added to it, or to a message.
    pub(crate) fn holds_pictures(&self) -> bool {
        !self.pictures.is_empty() || self.turns().iter().any(|turn| !turn.pictures.is_empty())
    }

    fn turns(&self) -> &[Message] {
        if let Body::Messages(messages) = &self.body { messages } else { &[] }
    }
}

fn place() -> Value {
    object([("type", "image".into())])
}

/// As OpenAI spells it, or transformers.
fn is_picture(part: &Value) -> bool {
    part["type"] == "image_url" || part["type"] == "image"
}

/// The picture in a data URL.
#[cfg(feature = "native")]
pub fn picture_in(url: &Value) -> Result<Option<Picture>> {
    url.as_str().map(Picture::from_url).transpose()
}

/// A browser decodes pictures itself.
#[cfg(not(feature = "native"))]
pub fn picture_in(_: &Value) -> Result<Option<Picture>> {
    Ok(None)
}
