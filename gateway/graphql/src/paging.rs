//! Pages of a list.

use async_graphql::SimpleObject;

/// The information that is needed to fetch the next page of a list.
#[derive(SimpleObject)]
pub struct PageInfo {
    /// Whether the list has more items after this page.
    pub has_next_page: bool,
    /// The cursor to pass as `after`, with the same filter and order, to get the next page. Null if this page is empty.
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
            /// The number of items on all pages together.
            total_count: u64,
            /// Whether another page follows, and the cursor for that page.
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
