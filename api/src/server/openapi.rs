//! The OpenAPI document, generated from the types that the routes' handlers take and return.

use axum::Json;
use axum::extract::State;
use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::ApiError;
use crate::error::Problem;

pub(super) const JSON: &str = "application/json";

#[derive(Clone)]
pub(super) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    pub describe: fn(&mut Operation),
}

pub(super) fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12();
    let settings = settings.with(|it| it.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let mut paths = json!({});
    for Route { method, path, summary, describe } in routes {
        let method = method.as_str().to_ascii_lowercase();
        let words = path.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()).skip(1);
        let id = words.fold(method.clone(), |id, word| format!("{id}_{word}"));
        let mut operation = Operation {
            json: json!({ "operationId": id, "summary": summary, "security": [] }),
            parameters: path_parameters(path).collect(),
            schemas: &mut schemas,
        };
        describe(&mut operation);
        operation.json["parameters"] = operation.parameters.into();
        paths[path.replace('*', "")][method] = operation.json;
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Downbeat job API", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": {
            "securitySchemes": {
                "certificate": { "type": "mutualTLS" },
                "token": { "type": "http", "scheme": "bearer", "bearerFormat": "JWT" },
            },
            "schemas": schemas.take_definitions(true),
        },
    })
}

fn path_parameters(path: &str) -> impl Iterator<Item = Value> {
    let names = path.split('/').filter(|it| it.starts_with('{'));
    names.map(|it| it.trim_matches(['{', '*', '}'])).map(|name| {
        let schema = json!({ "type": "string", "minLength": 1 });
        let mut parameter =
            json!({ "name": name, "in": "path", "required": true, "schema": schema });
        if name == "job" {
            parameter["description"] =
                "A job's id, a prefix that only one of the caller's jobs has, or `last`".into();
            parameter["example"] = "last".into();
        }
        parameter
    })
}

/// What is known so far of one route.
pub(super) struct Operation<'a> {
    pub json: Value,
    parameters: Vec<Value>,
    schemas: &'a mut SchemaGenerator,
}

impl Operation<'_> {
    pub fn needs_identity(&mut self) {
        self.json["security"] = json!([{ "certificate": [] }, { "token": [] }]);
    }

    /// Each field of `T` is a parameter in `place`: the query or the headers.
    pub fn parameters<T: JsonSchema>(&mut self, place: &str) {
        let fields = T::json_schema(self.schemas).to_value();
        let required = fields["required"].as_array();
        for (name, schema) in fields["properties"].as_object().into_iter().flatten() {
            self.parameters.push(json!({
                "name": name,
                "in": place,
                "required": required.is_some_and(|it| it.contains(&name.as_str().into())),
                "schema": without_null(schema),
            }));
        }
    }

    pub fn takes<T: JsonSchema>(&mut self, media_type: &str) {
        self.json["requestBody"]["required"] = true.into();
        self.json["requestBody"]["content"][media_type]["schema"] = self.schema::<T>();
    }

    pub fn answers<T: JsonSchema>(&mut self, status: &str, description: &str, media_type: &str) {
        self.json["responses"][status]["description"] = description.into();
        self.json["responses"][status]["content"][media_type]["schema"] = self.schema::<T>();
    }

    /// OpenAPI 3.1 has no word for the items of a stream, so this borrows that of 3.2.
    pub fn streams<T: JsonSchema>(&mut self, media_type: &str) {
        self.answers::<String>("200", "A stream", media_type);
        self.json["responses"]["200"]["content"][media_type]["x-itemSchema"] = self.schema::<T>();
    }

    fn schema<T: JsonSchema>(&mut self) -> Value {
        self.schemas.subschema_for::<T>().to_value()
    }
}

/// A parameter is there or not; it is never null.
fn without_null(schema: &Value) -> Value {
    let mut schema = schema.clone();
    if let Some(fields) = schema.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
        for choices in fields.values_mut().filter_map(Value::as_array_mut) {
            choices.retain(|it| it != "null" && it["type"] != "null");
        }
    }
    schema
}

/// An argument or a result of a handler.
pub(super) trait Describe {
    fn describe(_: &mut Operation) {}
}

impl<T> Describe for State<T> {}

impl Describe for axum::http::HeaderMap {}

impl<T> Describe for axum::Extension<T> {}

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.answers::<T>("200", "Done", JSON);
    }
}

impl<T: Describe> Describe for Result<T, ApiError> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
        let problems = [
            ("4XX", "Refused. Only after 429 can it help to ask again"),
            ("500", "It may or may not have been done"),
            ("503", "Not done; try again"),
        ];
        for (status, meaning) in problems {
            operation.answers::<Problem>(status, meaning, "application/problem+json");
        }
    }
}

/// A handler, all of whose arguments and whose result describe themselves.
pub(super) trait Signature<Arguments> {
    fn describe(operation: &mut Operation);
}

macro_rules! signatures {
    ($(($($argument:ident),*))*) => {$(
        impl<Handler, Work, $($argument: Describe),*> Signature<($($argument,)*)> for Handler
        where
            Handler: FnOnce($($argument),*) -> Work,
            Work: Future<Output: Describe>,
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)*
                Work::Output::describe(operation);
            }
        }
    )*};
}

signatures!(()(A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E)(A, B, C, D, E, F));
