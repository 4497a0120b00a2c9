#pragma once

namespace grid::job::attribute {

// It runs in Iwd, as its owner, and its files do not travel.
inline constexpr const char* in_place = "GridInPlace";
// With `in_place`: the folders, besides Iwd, whose files it finds where they are. A string with commas.
inline constexpr const char* shared_folders = "GridSharedFolders";
// It runs only on the machine that it was submitted from.
inline constexpr const char* on_home = "GridOnHome";

}  // namespace grid::job::attribute
