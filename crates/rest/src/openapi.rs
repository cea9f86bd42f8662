//! The OpenAPI description, made from the routes and the types of their answers.

use muster_slurm::json::{Document, Empty, LATEST};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::members;
use crate::route::Route;
use crate::service::{KEY_HEADER, TOKEN_HEADER, USER_HEADER};

pub(crate) fn describe(routes: &[Route]) -> Value {
    let mut generator = SchemaSettings::openapi3().for_serialize().into_generator();
    let content = |schema: Value| json!({"application/json": {"schema": schema}});
    let failure = content(generator.subschema_for::<Document<Empty>>().into());
    let mut paths = json!({});
    for route in routes {
        let parameter = |name: &str, place: &str| json!({"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}});
        let mut parameters = Vec::from_iter(route.query.iter().map(|name| parameter(name, "query")));
        parameters.extend(route.subject().map(|name| parameter(name, "path")));
        parameters.extend(
            route
                .path(LATEST)
                .ends_with("/submit")
                .then(|| parameter(KEY_HEADER, "header")),
        );
        let operation = &mut paths[route.path(LATEST)][route.method.as_str().to_lowercase()];
        *operation = json!({
            "summary": route.summary,
            "parameters": parameters,
            "responses": {
                "200": {"description": "Done", "content": content((route.answer)(&mut generator).into())},
                "default": {"description": "Refused, for the reason in errors", "content": failure},
            },
        });
        if let Some(table) = route.body {
            operation["requestBody"] = json!({"required": true, "content": content(members::schema(table))});
        }
    }
    let header = |name| json!({"type": "apiKey", "in": "header", "name": name});
    json!({
        "openapi": "3.0.3",
        "info": {"title": "Slurm's REST API, as Muster serves it", "version": LATEST},
        "paths": paths,
        "security": [{"token": []}, {"bearer": []}, {"token": [], "user": []}],
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": {
                "token": header(TOKEN_HEADER),
                "user": header(USER_HEADER),
                "bearer": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
            },
        },
    })
}
