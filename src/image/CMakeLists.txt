lode_library(image lode_base PNG::PNG GIF::GIF ${TURBOJPEG_LIBRARY} ${WEBPDEMUX_LIBRARY}
             ${WEBP_LIBRARY})
