//! People's notes, tags and share links outlast their credentials.
