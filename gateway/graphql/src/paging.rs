//! Pages of a list.

use async_graphql::SimpleObject;

/// Where a page ends.
#[derive(SimpleObject)]
pub struct PageInfo {
    /// Whether more follows.
    pub has_next_page: bool,
    /// Give it as `after`, with the same filter and order, for the next page.
    pub end_cursor: Option<String>,
}

/// Declares the type for a page of `$node`, with its conversion from the service's page of `$item`.
macro_rules! page_type {
    ($name:ident, $node:ty, $item:ty) => {
        /// One page of a list.
        #[derive(async_graphql::SimpleObject)]
        pub struct $name {
            /// The items on this page.
            nodes: Vec<$node>,
            /// The items on all pages.
            total_count: u64,
            /// Where this page ends.
            page_info: $crate::paging::PageInfo,
        }

        impl From<gridscope_service::jobs::paging::Page<$item>> for $name {
            fn from(page: gridscope_service::jobs::paging::Page<$item>) -> Self {
                $name {
                    nodes: page.items.into_iter().map(Into::into).collect(),
                    total_count: page.total,
                    page_info: $crate::paging::PageInfo {
                        has_next_page: page.has_next_page,
                        end_cursor: page.end_cursor,
                    },
                }
            }
        }
    };
}

pub(crate) use page_type;
