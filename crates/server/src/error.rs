//! How a request fails. Handlers give the error as it is, and one layer words it in the dialect of the route.

use std::fmt::Display;

use axum::{
    Extension,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use blueshift::openai::ApiError;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

pub fn refusal(status: u16, code: &'static str, message: impl Display) -> ApiError {
    ApiError::new(status, code, None, message.to_string())
}

/// A client's own words, cut short, for a message.
pub fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(200)])
}

/// An error on its way out of a handler. Its response has no body yet.
pub struct Refused(pub ApiError);

impl From<ApiError> for Refused {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, Extension(self.0)).into_response()
    }
}

/// Starts work that blocks, on another thread. It goes on if the future is dropped.
pub fn blocking<T, Work>(work: Work) -> impl Future<Output = Result<T>>
where
    T: Send + 'static,
    Work: FnOnce() -> Result<T> + Send + 'static,
{
    let thread = tokio::task::spawn_blocking(work);
    async { thread.await.map_err(|_| refusal(500, "internal_error", "the server has met a bug; its log says more"))? }
}
