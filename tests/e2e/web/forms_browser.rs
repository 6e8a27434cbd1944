//! The pages for forms in real Chromium. The steps are in `dashboards/web/tests`.
