//! The pages for tasks in real Chromium. The steps are in `dashboards/web/tests`.
