//! Turns the errors of the other crates into HTTP error responses.

use axum::http::StatusCode;
use gridscope_auth::AuthError;
use gridscope_service::ingest::agents::{IntakeError, RefusalKind};
use gridscope_store::StoreError;
use gridscope_transport::Refusal;
use gridscope_transport::sign_in_socket::NO_SIGN_IN;

/// The error code for a store that is unavailable or damaged.
pub const STORE_ERROR_CODE: &str = "store";

pub fn store_refusal(error: StoreError) -> Refusal {
    match error {
        StoreError::Unavailable(_) | StoreError::Damaged(_) => {
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, STORE_ERROR_CODE, error).retry_after(2)
        }
        StoreError::Refused(_) => Refusal::new(StatusCode::BAD_REQUEST, "refused", error),
    }
}

pub fn auth_refusal(error: AuthError) -> Refusal {
    match error {
        AuthError::Refused(refusal) if refusal.code == NO_SIGN_IN => {
            Refusal::new(StatusCode::FORBIDDEN, refusal.code, refusal.message)
        }
        AuthError::TooManyFailures { retry_after_seconds } => {
            let message = "too many tries have failed: try again in five minutes";
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, "rate", message).retry_after(retry_after_seconds)
        }
        AuthError::Refused(refusal) => Refusal::new(StatusCode::UNAUTHORIZED, refusal.code, refusal.message),
        AuthError::IssuerUnavailable(problem) => {
            let message = format!(
                "the credential cannot be checked now, as its issuer or directory does not respond correctly: {problem}"
            );
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "issuer-unavailable", message).retry_after(10)
        }
        AuthError::Store(error) => store_refusal(error),
    }
}

pub fn intake_refusal(error: IntakeError) -> Refusal {
    let refusal = match error {
        IntakeError::Refused(refusal) => refusal,
        IntakeError::Store(error) => return store_refusal(error),
    };
    let status = match refusal.kind {
        RefusalKind::Invalid => StatusCode::BAD_REQUEST,
        RefusalKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        RefusalKind::Forbidden => StatusCode::FORBIDDEN,
        RefusalKind::Conflict => StatusCode::CONFLICT,
    };
    Refusal::new(status, refusal.code, refusal.message)
}

/// Returns the refusal for a request body that cannot be parsed.
pub fn malformed_body(message: impl ToString) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "damaged", message)
}
